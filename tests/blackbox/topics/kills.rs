//! A replica dies while records flow in from topics and events flow out to them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Reply, Subscriber, eventually, numbered};
use switchyard_testkit::process::{Installation, Kcat, Node, Record};

use super::{all_ready, creating_sink, source, to, trigger_to};
use crate::support::fleet::DELIVERIES;
use crate::support::load::Load;
use crate::support::scenario::scaled;

scenarios!(kafka: killing_a_replica_loses_nothing_in_either_direction);

const FLAGS: &[&str] = &["--partitions", "4"];
const ATTEMPTS: &str = "switchyard_delivery_attempts_total";
const SOURCE_RECORDS: &str = "switchyard_source_records_total";

/// An HTTP destination that can be made to fail, and knows which records it accepted.
struct Gate {
    subscriber: Subscriber,
    closed: Arc<AtomicBool>,
    accepted: Arc<Mutex<BTreeSet<String>>>,
}

impl Gate {
    fn open() -> Result<Self> {
        let closed = Arc::new(AtomicBool::new(false));
        let accepted = Arc::new(Mutex::new(BTreeSet::new()));
        let (is_closed, record) = (closed.clone(), accepted.clone());
        let subscriber = Subscriber::start(move |got| {
            if is_closed.load(Ordering::SeqCst) {
                return Reply::status(503);
            }
            record.lock().unwrap().insert(got.text());
            Reply::accept()
        })?;
        Ok(Self { subscriber, closed, accepted })
    }
}

/// One topic feeds a Broker and an HTTP destination. Senders feed the Broker too, and all that it
/// holds goes to another topic.
async fn killing_a_replica_loses_nothing_in_either_direction(site: &Installation) -> Result<()> {
    let (kcat, gate) = (Kcat::new(site)?, Gate::open()?);
    let (victim, survivor, input) =
        tokio::try_join!(site.start(FLAGS), site.start(FLAGS), kcat.create("in", 4))?;
    let cx = &survivor.context;
    let sink = creating_sink(cx, &kcat, "out", 2);
    let shared = |name, destination| {
        source(cx, &kcat, name, &input, destination).spec("consumers", json!(2))
    };
    let patient = json!({ "retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.05S" });
    let resources = [
        cx.broker(),
        trigger_to(cx, &sink).option("order", "key"),
        sink,
        shared("to-broker", to(&cx.broker())),
        shared("to-http", json!({ "uri": gate.subscriber.url })).delivery(patient),
    ];
    all_ready(cx, &resources).await?;

    let produced = RefCell::new(Vec::new());
    let produce = async |count| {
        let values = numbered(&format!("r{}", produced.borrow().len()), count);
        let lines: Vec<_> = values.iter().map(|value| format!("{value}|{value}")).collect();
        kcat.produce(&input, &["-K|"], &lines).await?;
        produced.borrow_mut().extend(values);
        anyhow::Ok(())
    };
    let load = Load::default();
    load.inlets.replace(vec![victim.inlet()?, survivor.inlet()?]);
    let fault = async {
        eventually("both replicas to work in both directions", async || {
            produce(12).await?;
            expect_working(&victim).await?;
            expect_working(&survivor).await
        })
        .await?;
        gate.closed.store(true, Ordering::SeqCst);
        produce(scaled(400, 20_000)).await?;
        eventually("the victim to hold records that it cannot deliver", async || {
            let failed = [("trigger", "kafkasource/to-http"), ("outcome", "failure")];
            ensure!(victim.context.counter(ATTEMPTS, &failed).await? > 0, "it has tried none");
            Ok(())
        })
        .await?;
        victim.kill().await?;
        gate.closed.store(false, Ordering::SeqCst);
        produce(50).await?;
        load.wait_accepted(20).await
    };
    load.during("e", scaled(100, 2000), fault).await?;

    let (produced, accepted) = (produced.take(), load.accepted.take());
    eventually("every record to reach the HTTP destination", async || {
        let got = gate.accepted.lock().unwrap();
        expect_all(&produced, &got.iter().map(String::as_str).collect())
    })
    .await?;
    eventually("every record and event to reach the topic", async || {
        let records = kcat.records(&kcat.topic("out")).await?;
        expect_all(&produced, &records.iter().map(|record| record.value.as_str()).collect())?;
        expect_all(&accepted, &records.iter().map(Record::id).collect())?;
        println!("{} records and {} events gave {}", produced.len(), accepted.len(), records.len());
        Ok(())
    })
    .await
}

async fn expect_working(node: &Node) -> Result<()> {
    let metrics = node.target().metrics().await?;
    ensure!(metrics.sum(DELIVERIES, &[("trigger", "out")]) > 0, "it wrote nothing to the sink");
    for source in ["to-broker", "to-http"] {
        ensure!(metrics.sum(SOURCE_RECORDS, &[("source", source)]) > 0, "it read no {source}");
    }
    Ok(())
}

fn expect_all(sent: &[String], arrived: &BTreeSet<&str>) -> Result<()> {
    let missing: Vec<_> = sent.iter().filter(|it| !arrived.contains(it.as_str())).collect();
    ensure!(missing.is_empty(), "{} are missing, from {}", missing.len(), missing[0]);
    Ok(())
}
