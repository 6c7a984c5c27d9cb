//! `onceward migrate`

use onceward_testkit::{PgBouncer, Postgres};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Answer, Gateway, Handler, SHOP, destination, order_event};

async fn everything(gateway: &Gateway) -> Vec<Value> {
    let mut all = Vec::new();
    for path in [
        "events",
        "streams",
        "streams/job/events?after=snapshot",
        "stuck",
        "attempts?event_id=1",
        "attempts?event_id=early",
    ] {
        all.push(gateway.get(&format!("/v1/{path}")).await.ok());
    }
    all
}

#[tokio::test]
async fn a_store_moves_whole_and_its_work_goes_on() {
    let (postgres, (handler, dial)) = (Postgres::start(), Handler::dialled(500).await);
    let (pooler, config) = (
        PgBouncer::before(&postgres),
        format!("{SHOP}sequence = '/n'\n{}", destination("app", &handler.url, "retry = []")),
    );
    let send = async |gateway: &Gateway, id, n| {
        let mut event = order_event(id, "مرحبا", "paid");
        event["n"] = json!(n);
        Answer::to(gateway.shop_request(event.to_string())).await.ok()["outcome"].take()
    };
    let gateway = Gateway::start(&config).await;
    for (id, n) in [("1", 1), ("1", 1), ("early", 3)] {
        send(&gateway, id, n).await;
    }
    gateway.stuck("exhausted").await;
    dial.set(200);
    gateway.append("job", "step snapshot end").await;
    handler.received(4).await;
    let migrate = ["migrate", "--to", &pooler.url];
    gateway.folder.run(&migrate).await.says(1, "another server is using");
    let gateway = Gateway::start_in(&gateway.end(Signal::TERM).await).await;
    let (before, folder) = (everything(&gateway).await, gateway.end(Signal::TERM).await);

    // A database that changes what it is given keeps nothing.
    Gateway::start(&format!("store = '{}'", postgres.url)).await.end(Signal::TERM).await;
    postgres.sql("CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.seq = new.seq + 1; RETURN new; END';
                  CREATE TRIGGER spoil BEFORE INSERT ON onceward.events FOR EACH ROW EXECUTE FUNCTION spoil()");
    folder.run(&migrate).await.says(1, "the table events differs");
    assert_eq!(postgres.sql("DROP FUNCTION spoil CASCADE; SELECT count(*) FROM onceward.events"), "0");

    folder.run(&migrate).await.says(0, "Copied 4 events");
    folder.run(&migrate).await.says(1, "holds events already");
    folder.run(&["serve", "--listen", "127.0.0.1:0"]).await.says(1, "has been moved to");
    folder.write("onceward.toml", format!("store = '{}'\n{config}", pooler.url));
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(everything(&gateway).await, before);
    assert_eq!([send(&gateway, "1", 1).await, send(&gateway, "2", 2).await], ["duplicate", "new"]);
    gateway.run(&["retry", "-d", "app", "--all"]).await.says(0, "1 stream");
    assert_eq!(handler.ids(7).await[4..], ["1", "2", "early"]);
}
