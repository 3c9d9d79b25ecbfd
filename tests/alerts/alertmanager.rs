//! A real Alertmanager: it takes our alerts, and its webhook is the model for ours.

use std::process::Command;

use cacheopsd::notify::Verdict;
use serde_json::Value;

use crate::contracts::TOKEN;
use crate::fake::Fake;
use crate::receivers::{alert, channel, resolved};
use crate::support::{Port, Process, eventually};

#[tokio::test]
async fn alertmanager_fires_and_resolves_our_alert_and_forwards_it_as_we_would() {
    let (theirs, ours) = (Fake::start("webhook"), Fake::start("webhook"));
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let config = format!(
        "route: {{receiver: oncall, group_by: [alertname, instance], group_wait: 0s, group_interval: 1s}}
receivers:
  - name: oncall
    webhook_configs: [{{url: '{}', http_config: {{authorization: {{credentials: {TOKEN}}}}}}}]",
        theirs.url()
    );
    std::fs::write(folder.path().join("alertmanager.yml"), config).unwrap();
    let _server = Process::spawn(Command::new("prometheus-alertmanager").current_dir(folder.path()).args([
        "--config.file=alertmanager.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
        &format!("--web.listen-address=127.0.0.1:{}", port.number()),
    ]));
    let alertmanager = channel(&format!("kind = 'alertmanager'\nurl = 'http://127.0.0.1:{}'", port.number()));

    let firing = [alert("hit_rate")];
    eventually("Alertmanager to start", async || {
        alertmanager.send(&firing).await.verdict == Verdict::Delivered
    })
    .await;
    theirs.wait_for_alert("hit_rate", "firing");
    channel(&ours.settings()).send(&firing).await;
    let without_own_address = |fake: &Fake| {
        let mut body: Value = fake.accepted()[0].0.json.clone();
        body["externalURL"].take();
        // Later versions add it.
        body.as_object_mut().unwrap().remove("notification_reason");
        body
    };
    assert_eq!(without_own_address(&ours), without_own_address(&theirs));

    assert_eq!(alertmanager.send(&[resolved(&firing[0])]).await.verdict, Verdict::Delivered);
    theirs.wait_for_alert("hit_rate", "resolved");
}
