//! `init`, `check`, `send`, `status` and `tail`.

use std::{fs, process::Stdio};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Folder, Gateway, Printed, SHOP, closed_port, destination, in_time};

#[tokio::test]
async fn what_init_writes_is_valid_with_every_comment_switched_on() {
    for scheme in onceward_signature::SCHEMES {
        let folder = Folder::new();
        folder.run(&["init", "--scheme", scheme.name]).await.says(0, "Wrote onceward.toml");
        folder.run(&["init"]).await.says(1, "is there already");
        if scheme.name == "sendgrid" {
            folder.run(&["check"]).await.says(2, "key");
            continue;
        }
        folder.run(&["check"]).await.says(0, "1 source, 1 destination");

        let written = fs::read_to_string(folder.path("onceward.toml")).unwrap();
        let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
        let switched_on: Vec<_> =
            written.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line)).collect();
        folder.write("all.toml", switched_on.join("\n"));
        folder.run(&["check", "all.toml"]).await.says(0, "is valid");
    }
}

#[tokio::test]
async fn a_bad_configuration_gives_the_line_and_the_mend() {
    let app = |more| format!("{SHOP}{}", destination("app", "http://127.0.0.1:1/hunter2", more));
    for (config, line, mend) in [
        ("listen = 'nowhere'".to_owned(), 1, "HOST:PORT"),
        ("[source.shop]".to_owned(), 1, "did you mean `sources`?"),
        ("[sources.api]\nscheme = 'stripe'\nsecrets = 'hunter2'".to_owned(), 1, "another name"),
        ("[sources.'a:b']\nscheme = 'stripe'\nsecrets = 'hunter2'".to_owned(), 1, "letters, digits"),
        ("\n[sources.shop]\nscheme = 'stripe'".to_owned(), 3, "there is no secret"),
        ("[retention.streams]\n'*' = '0s'".to_owned(), 2, "forever"),
        ("[sources.shop]\nscheme = 'square'\nsecrets = 'hunter2'".to_owned(), 2, "public_url"),
        ("[sources.shop]\nscheme = 'strype'\nsecrets = 'hunter2'".to_owned(), 2, "standard, stripe, github"),
        (
            "[sources.shop]\nscheme = 'stripe'\nsecrets = 'env:NEVER_SET'".to_owned(),
            3,
            "NEVER_SET is not set",
        ),
        ("[sources.shop]\nscheme = 'standard'\nsecrets = 'hunter2!'".to_owned(), 3, "base64"),
        ("[sources.shop]\nscheme = 'stripe'\nsecrets = []".to_owned(), 3, "at least one"),
        (format!("{SHOP}id = 'data.id'"), 5, r#""/data/id""#),
        (app("").replace("http://", ""), 6, "http://"),
        (app("").replace("'shop'", "'shopp'"), 7, r#"did you mean "shop"?"#),
        (app("timeout = '15'"), 9, "give a unit"),
        (app("concurrency = 0"), 9, "from 1 to"),
        (app("on_exhausted = 'drop'"), 9, "hold, skip"),
        (app("headers = { Webhook-Signature = 'hunter2' }"), 9, "sets the header"),
    ] {
        let folder = Folder::with_config(&config);
        for command in ["check", "serve"] {
            let printed = folder.run(&[command]).await;
            assert!(
                !printed.says(2, &format!("onceward.toml:{line}:")).says(2, mend).err.contains("hunter2")
            );
        }
        assert!(!folder.path("onceward.db").exists());
    }
    let folder = Folder::new();
    Printed::by(folder.command(&["serve", "--scheme", "github"]).env_remove("ONCEWARD_SECRET"))
        .await
        .says(2, "ONCEWARD_SECRET");
    folder.run(&["serve", "--config", "absent.toml"]).await.says(2, "absent.toml: cannot be read");
}

#[tokio::test]
async fn with_flags_alone_a_copy_from_send_is_a_duplicate() {
    for scheme in ["standard", "stripe", "github", "shopify", "gitlab", "meta", "zoom"]
        .map(|name| onceward_signature::Scheme::named(name).unwrap())
    {
        let folder = Folder::new();
        let gateway =
            Gateway::spawn(&folder, Gateway::command(&folder).args(["--scheme", scheme.name])).await;
        folder.write("event.json", r#"{"id":"e1"}"#);
        let url = format!("{}/in/{}", gateway.url, scheme.name);
        let id: &[&str] = if scheme.id_header().is_some() { &["--id", "e1"] } else { &[] };
        let send = [&["send", &url, "event.json", "--scheme", scheme.name], id].concat();
        folder.run(&send).await.says(0, r#""outcome":"new""#);
        folder.run(&send).await.says(0, r#""outcome":"duplicate""#);
        folder
            .run(&[&send[..], &["--secret", "b3RoZXI="]].concat())
            .await
            .says(1, r#""signature":"invalid""#);

        let mut status: Value = serde_json::from_str(&gateway.run(&["status", "--json"]).await.out).unwrap();
        assert_eq!(
            status["sources"][0].as_object_mut().unwrap().remove("secrets").unwrap()[0]["requests"],
            2
        );
        let counts = json!({"name": scheme.name, "scheme": scheme.name, "new": 1, "duplicate": 1, "held": 0, "set_aside": 0, "refused": 1});
        assert_eq!(status["sources"], json!([counts]));
    }
}

#[tokio::test]
async fn commands_say_what_keeps_them_from_the_gateway() {
    let ((_socket, nobody), gateway) = (closed_port(), Gateway::start("").await);
    let folder = &gateway.folder;
    folder.run(&["status", "--url", &nobody]).await.says(1, "start the gateway");
    Printed::by(folder.command(&["tail", "--url", &gateway.url]).env("ONCEWARD_TOKEN", "x"))
        .await
        .says(1, "token is wrong");
    Printed::by(folder.command(&["status"]).env_remove("ONCEWARD_TOKEN")).await.says(2, "no admin token");
    folder
        .run(&["send", &gateway.url, "absent.json", "--scheme", "github"])
        .await
        .says(2, "absent.json cannot be read");
}

#[tokio::test]
async fn tail_shows_the_latest_and_then_follows() {
    let gateway = Gateway::start(SHOP).await;
    for n in 1..=15 {
        gateway.order(&format!("e{n}"), &format!("o{}", n % 2), "paid").await;
    }
    for (arguments, lines) in [
        (&[][..], 10),
        (&["--after", "0"], 15),
        (&["--stream", "shop:o0"], 7),
        (&["--stream-prefix", "shop:o0", "-n", "6"], 6),
    ] {
        let printed = gateway.run(&[&["tail", "--no-follow"], arguments].concat()).await;
        assert_eq!(printed.says(0, "shop:o0 #7  paid  e14").out.lines().count(), lines);
    }

    let mut tail = gateway
        .folder
        .command(&["tail", "--json", "-n", "1", "--url", &gateway.url])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    let mut next = async || {
        serde_json::from_str::<Value>(&in_time("a line", lines.next_line()).await.unwrap().unwrap()).unwrap()
    };
    assert_eq!(next().await["id"], "e15");
    gateway.post("/v1/streams/a/events", "{\"id\":\"live\",\"type\":\"t\",\"data\":[\n1]}").await.ok();
    assert_eq!(next().await["data"], json!([1]));
}

#[tokio::test]
async fn bash_completes_a_command() {
    let folder = Folder::new();
    let script = folder.run(&["completions", "bash"]).await.says(0, "").out.clone();
    folder.write(
        "try",
        script
            + "COMP_WORDS=(onceward back); COMP_CWORD=1; _onceward onceward back onceward; echo $COMPREPLY",
    );
    Printed::by(tokio::process::Command::new("bash").arg(folder.path("try"))).await.says(0, "backup");
}

#[tokio::test]
async fn where_a_volume_is_required_a_store_outside_any_is_refused() {
    let folder = Folder::new();
    let mut serve = folder.command(&["serve", "--listen", "127.0.0.1:0", "--store", "/onceward.db"]);
    Printed::by(serve.env("ONCEWARD_REQUIRE_VOLUME", "true")).await.says(2, "is not on a volume");
}
