//! The installation that the console looks at: a shop whose refunds fail until they are mended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use switchyard_conformance::{Context, Inlet, Message, Reply, Resource, Subscriber};
use switchyard_testkit::process::Node;

pub(super) const REFUND_ERROR: &str = "the payment provider rejected our API key";

/// Each Trigger's namespace, Broker and name, and the prefix of the types that it takes.
const TRIGGERS: [(&str, &str, &str, &str); 7] = [
    ("shop", "orders", "billing", "order.created"),
    ("shop", "orders", "mailer", "invoice.issued"),
    ("shop", "orders", "shipping", "order.paid"),
    ("shop", "orders", "refunds", "order.cancelled"),
    ("warehouse", "stock", "reorder", "stock.low"),
    ("warehouse", "stock", "search-index", "stock."),
    ("warehouse", "stock", "forecast", "stock.changed"),
];

pub(super) struct Shop {
    pub(super) orders: Inlet,
    pub(super) stock: Inlet,
    pub(super) refunds: Subscriber,
    /// The subscriber of every other Trigger, at a path with its name.
    pub(super) services: Subscriber,
    mended: Arc<AtomicBool>,
}

impl Shop {
    pub(super) async fn open(node: &Node) -> Result<Self> {
        let mended = Arc::new(AtomicBool::new(false));
        let works = mended.clone();
        let refunds = Subscriber::start(move |_| {
            let error = Message::default().with_body("text/plain", REFUND_ERROR);
            if works.load(Ordering::SeqCst) { Reply::accept() } else { Reply::new(500, error) }
        })?;
        let services = Subscriber::accepting()?;
        let cx = Context::new(node.target().clone(), "shop");
        let retries = json!({ "retry": 1, "backoffPolicy": "linear", "backoffDelay": "PT0.01S" });
        let orders = cx.open(&cx.named_broker("orders").delivery(retries)).await?;
        let stock = cx.open(&Resource::broker("warehouse", "stock")).await?;
        let triggers = TRIGGERS.map(|(namespace, broker, name, prefix)| {
            let origin = if name == "refunds" { &refunds.url } else { &services.url };
            Resource::trigger(namespace, name, broker, &format!("{origin}{name}"))
                .filters(json!([{ "prefix": { "type": prefix } }]))
        });
        try_join_all(triggers.iter().map(|trigger| cx.ready(trigger))).await?;
        Ok(Self { orders, stock, refunds, services, mended })
    }

    pub(super) fn mend_refunds(&self) {
        self.mended.store(true, Ordering::SeqCst);
    }

    /// Sends one event for each pair of a type and an order's number.
    pub(super) async fn send_orders(&self, events: &[(&str, usize)]) -> Result<()> {
        let events: Vec<_> = events.iter().map(|&(kind, number)| order(kind, number)).collect();
        self.orders.send(Message::batch(&events)).await
    }
}

fn order(kind: &str, number: usize) -> Value {
    let (total, region) = (12 + number * 37 % 240, ["eu", "us", "apac"][number % 3]);
    json!({
        "specversion": "1.0",
        "id": format!("{}-{number}", kind.trim_start_matches("order.")),
        "source": "/shop/checkout",
        "type": kind,
        "region": region,
        "datacontenttype": "application/json",
        "data": { "order": number, "total": total, "currency": "EUR" },
    })
}
