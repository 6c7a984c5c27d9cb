//! Lab files that would mislead are refused, with the line and the mend.

use super::Subject;

#[tokio::test]
async fn a_bad_lab_file_is_refused_before_anything_starts() {
    for (old, new, error) in [
        ("url = \"http://127.0.0.1", "url = \"http://192.0.2.1", "lab.toml:5:7: 192.0.2.1 is not loopback"),
        ("http = \"127.0.0.1", "http = \"0.0.0.0", "pass --allow-remote"),
        (
            "sqlite = \"shop.db\"",
            "postgres = 'postgres://db.example.com/shop'",
            "db.example.com is not loopback",
        ),
        ("settle", "setle", "did you mean `settle`?"),
        ("evt_{{id}}", "evt_1", "the event's id is the same in every trial"),
        ("evt_{{id}}", "evt_{{key}}", "the event has the id of \"paid\""),
        ("\"seq\":1}", "\"seq\":1,}", "the body is not JSON"),
        ("log WHERE id = 'or_{{key}}'", "log", "would read the same for every trial"),
        ("count = ", "sql = ", "rename `sql`"),
        ("expect = 1", "expect = '1'", "write it without quotes"),
        ("name = \"status\"", "name = 'log'", "the name \"log\" is taken"),
        ("with = \"paid\"", "with = 'payed'", "no event \"payed\""),
        ("scheme = \"stripe\"", "scheme = 'github'", "add headers = { x-github-event"),
        ("[consumer]", "fresh = ['ch_']\n[consumer]", "`fresh` matches no id"),
        (
            "[mailbox]",
            "[[scenarios]]\nname = 'mine'\nsteps = ['refund']\n[mailbox]",
            "did you mean \"refunded\"?",
        ),
    ] {
        let subject = Subject::styled("inline").with(old, new);
        subject.run(&[]).await.printed.says(2, error);
        assert!(!subject.folder.path("shop.db").exists());
    }
}

#[tokio::test]
async fn bad_flags_are_refused() {
    let subject = Subject::styled("inline");
    subject.run(&["--only", "duplicat"]).await.printed.says(2, "did you mean \"duplicate\"?");
    subject.run(&["--seeds", "5..1"]).await.printed.says(2, "as in 1..20");
    subject.run(&["absent.toml"]).await.printed.says(2, "absent.toml: cannot be read");
}
