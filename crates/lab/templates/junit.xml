<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="onceward lab">
{%- for suite in suites %}
  <testsuite name="{{ suite.name }}" tests="{{ suite.cases.len() }}" failures="{{ suite.count("failure") }}" errors="{{ suite.count("error") }}" skipped="{{ suite.count("skipped") }}" time="{{ suite.seconds }}">
  {%- for case in suite.cases %}
    <testcase classname="{{ suite.name }}" name="{{ case.name }}">
    {%- if let Some((element, message, details)) = case.trouble -%}
      <{{ element }} message="{{ message }}">{{ details }}</{{ element }}>
    {%- endif -%}
    </testcase>
  {%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>
