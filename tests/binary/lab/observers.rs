//! The ways to read an effect, to prepare a trial and to stand in for a provider.

use serde_json::json;

use super::Subject;
use crate::support::Folder;

#[tokio::test]
async fn effects_are_read_over_http_and_by_command_and_an_unstable_one_is_left_out() {
    let effects = r#"
[[setup]]
command = "echo {{key}} >> prepared"
[[setup]]
sqlite = "shop.db"
sql = "INSERT INTO log VALUES ('or_{{key}}', '<script>{{n}}')"
[[effects]]
name = "over http"
http = "http://127.0.0.1:3000/or_{{key}}"
pointer = "/log"
[[effects]]
name = "by command"
command = """grep -q {{key}} prepared && python3 -SIc "import sqlite3; print(*sqlite3.connect('shop.db').execute('SELECT count(*) FROM log WHERE id = ?', ['or_{{key}}']).fetchone())" """
[[effects]]
name = "serial"
sqlite = "shop.db"
value = "SELECT max(rowid) FROM log WHERE id = 'or_{{key}}'"
"#;
    let subject = Subject::styled("no-dedupe").with_section(effects);
    let ran = subject.run(&["--only", "lost-reply"]).await;
    ran.printed.says(1, "by command: expected 2, observed 3");
    assert_eq!(ran.each("findings", "effect"), ["by command", "log", "over http"]);
    assert_eq!(ran.each("untested", "scenario"), ["serial"]);
    assert_eq!(
        ran.list("reference")[3]["value"],
        json!([["<script>{{n}}"], ["paid"], ["completed"], ["refunded"]])
    );
    assert!(
        !subject.read("out/report.html").contains("<script>")
            && !subject.read("out/junit.xml").contains("<script>")
    );
}

/// Fetches the object that an event names, as Stripe advises, and mails its address once.
const FETCHING: &str = r#"
import json, smtplib, sqlite3, urllib.request
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        named = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]["object"]["id"]
        session = json.load(urllib.request.urlopen("http://127.0.0.1:8025/v1/sessions/" + named))
        with sqlite3.connect("app.db") as database:
            database.execute("INSERT INTO payments VALUES (?)", [session["id"]])
        mail = EmailMessage()
        mail.set_content("Thank you, " + session["customer"], cte="base64")
        with smtplib.SMTP("127.0.0.1", 1025, "shop") as smtp:
            smtp.login("shop", "any")
            smtp.send_message(mail, "shop@example.com", "customer@example.com")
        self.send_response(200)
        self.end_headers()
sqlite3.connect("app.db").execute("CREATE TABLE IF NOT EXISTS payments (payment_id)")
HTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
"#;

#[tokio::test]
async fn captured_events_run_under_fresh_ids_with_a_stand_in_for_the_providers_api() {
    let subject = Subject::in_folder(Folder::new());
    let session =
        json!({"id": "cs_test_a1B2c3D4e5", "customer": "cus_Q9x8Y7z6W5", "price": "price_1Abc2Def3G"});
    subject.write(
        "paid.json",
        &json!({"id": "evt_1Nq3Ab2Cd4", "type": "paid", "data": {"object": session}}).to_string(),
    );
    subject.write("app.py", FETCHING);
    subject.folder.run(&["lab", "init", "--from", "paid.json"]).await.says(0, "Wrote lab.toml");
    subject.folder.run(&["lab", "init"]).await.says(1, "is there already");
    assert!(subject.read("lab.toml").contains(r#"fresh = ["cs_", "cus_", "evt_"]"#));

    let mailbox = "[mailbox]\nhttp = '127.0.0.1:8025'\nsmtp = '127.0.0.1:1025'\n\
                   [[mailbox.replies]]\nmatch = 'GET /v1/sessions/*'\nevent = 'paid'\npointer = '/data/object'";
    let subject = subject
        .with("WEBHOOK_SECRET", "ONCEWARD_SECRET")
        .with_setting("start = 'python3 app.py'")
        .with_section(mailbox);
    let ran = subject.run(&["--only", "duplicate"]).await;
    ran.printed.says(1, "payments: expected 1, observed 2").says(1, "mailbox: expected 1, observed 2");
}

#[tokio::test]
async fn captured_ids_without_a_prefix_become_placeholders() {
    let folder = Folder::new();
    let event = |action| json!({"action": action, "issue": {"id": 41, "comments": 41, "number": 7}, "sender": {"login": "octocat"}});
    folder.write("both.json", format!("{}\n{}", event("opened"), event("closed")));
    folder.run(&["lab", "init", "--from", "both.json"]).await.says(0, "lab-events/closed.json");
    let subject = Subject::in_folder(folder).with("WEBHOOK_SECRET", "ONCEWARD_SECRET");
    let (lab, opened) = (subject.read("lab.toml"), subject.read("lab-events/opened.json"));
    assert!(lab.contains(r#"scheme = "github""#) && lab.contains(r#"x-github-event = "issues""#), "{lab}");
    assert!(opened.contains(r#"{"comments":41,"id":{{n}},"number":{{n}}}"#), "{opened}");
    subject.run(&[]).await.printed.says(2, "nothing listens");
}
