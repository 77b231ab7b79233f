//! What Knative accepts or delivers, we accept and deliver, and a takeover weakens nothing.

mod beside;
mod class;
mod events;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, Message, condition, ensure_eq, eventually};
use switchyard_testkit::process::{Crds, Installation, Kubernetes};

scenarios!(kafka: beside_knative_its_settings_are_followed_and_its_kinds_are_left);
scenarios!(embedded:
    a_broker_that_a_policy_covers_takes_nothing_unchecked,
    a_ref_to_a_service_uses_its_port,
);

async fn beside_knative_its_settings_are_followed_and_its_kinds_are_left(
    site: &Installation,
) -> Result<()> {
    let cluster = Kubernetes::start_without_controllers(Crds::Own).await?;
    // Only this label tells our CRDs from Knative's.
    cluster.kubectl(&["label", "crd", "--all", "app.kubernetes.io/name-"]).await?;
    beside::run(site, &cluster).await
}

async fn a_broker_that_a_policy_covers_takes_nothing_unchecked(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let ((inlet, subscriber), other) =
        (cx.pipe().await?, cx.open(&cx.named_broker("other")).await?);
    let policy = (cx.object("eventing.knative.dev/v1alpha1", "EventPolicy", "only-ann"))
        .spec("to", json!([{"ref": cx.broker().reference()}]))
        .spec("from", json!([{"sub": "ann"}]));
    cx.apply(&policy).await?;
    let broker = cx.target.wait_condition(&cx.broker(), "EventPoliciesReady", "False").await?;
    ensure_eq!(condition(&broker, "EventPoliciesReady")["reason"], "OIDCAuthenticationDisabled");
    let claimed = Message::event("unchecked").with_header("authorization", "Bearer ann");
    inlet.post(claimed).await?.expect_refusal(503, "EventPolicy")?;
    other.send(Message::event("uncovered")).await?;

    cx.target.delete(&policy).await?;
    eventually("the Broker to open", async || inlet.send(Message::event("open")).await).await?;
    subscriber.expect_exactly(&["open"]).await
}

async fn a_ref_to_a_service_uses_its_port(site: &Installation) -> Result<()> {
    let cluster = Kubernetes::shared()?;
    cluster.kubectl(&["create", "namespace", &site.name]).await?;
    let (name, kubeconfig) = (site.name.as_str(), cluster.kubeconfig().to_string_lossy());
    let own = ["--broker-class", name, "--system-namespace", name];
    let mode = ["--kubernetes", "--kubeconfig", &kubeconfig, "--leave-kinds=KafkaSink,KafkaSource"];
    let node = site.start(&[&mode[..], &own].concat()).await?;
    let cx = Context::fresh(cluster.target().await?.with_class(name));

    let service = cx.object("v1", "Service", "shop").spec("ports", json!([{"port": 8080}]));
    cx.apply(&service).await?;
    let destination = json!({"ref": service.reference(), "uri": "/in"});
    let trigger = cx.trigger("t", "").spec("subscriber", destination);
    cx.open_with(&trigger).await?;
    let host = format!("http://shop.{}.svc.cluster.local", cx.namespace);
    ensure_eq!(
        cx.target.get(&trigger).await?["status"]["subscriberUri"],
        format!("{host}:8080/in")
    );

    let ports = json!([{"name": "a", "port": 8080}, {"name": "b", "port": 9090}]);
    cx.target.patch(&service, &json!({"spec": {"ports": ports}})).await?;
    let held = cx.target.wait_condition(&trigger, "Ready", "False").await?;
    ensure!(condition(&held, "Ready")["reason"] == "AmbiguousServicePort", "{held}");
    cx.clean_up().await?;
    node.terminate().await
}
