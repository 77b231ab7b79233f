//! The leading controller and the API server fail, under load.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use switchyard_conformance::{Context, Message, Subscriber, eventually, numbered};
use switchyard_testkit::process::{Crds, Installation, Kubernetes};

use super::Tenancy;
use super::objects::wait_refused;
use crate::support::load::Load;
use crate::support::scenario::{full_size, scaled};

scenarios!(kafka: nothing_is_lost_with_the_leader_or_the_api_server);

const CONTROLLER: &[&str] = &["--roles", "controller", "--ingress-url", "http://ingress.test"];
const DATA_PLANE: &[&str] = &["--roles", "ingress,dispatcher"];
const CONCURRENT_REQUESTS: usize = 16;

async fn nothing_is_lost_with_the_leader_or_the_api_server(site: &Installation) -> Result<()> {
    let cluster = Kubernetes::start_without_controllers(Crds::Own).await?;
    let tenancy = Tenancy::new(site, &cluster).await?;
    let cx = Context::new(tenancy.target.clone(), "test");
    let controller = [CONTROLLER, &["--lease-duration", scaled("5", "15")]].concat();
    let (leader, node) = tokio::try_join!(tenancy.start(&controller), tenancy.start(DATA_PLANE))?;
    let (subscriber, others) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let main = cx.trigger("main", &subscriber.url).filter(json!({ "source": "/conformance" }));
    cx.open_with(&main).await?;
    let _standby = tenancy.start(&controller).await?;

    let (inlet, load) = (node.inlet()?, Load::default());
    load.inlets.borrow_mut().push(inlet.clone());
    let trigger = |name: &str| cx.trigger(name, &others.url).filter(json!({ "source": name }));
    let probe = |name: &str| Message::event(name).with("source", name);
    let names = numbered("t", scaled(30, 1000));
    let each = || stream::iter(&names).map(|name| anyhow::Ok(trigger(name)));
    let faults = async {
        let started = Instant::now();
        let apply = async |trigger| cx.target.apply(&trigger).await.map(drop);
        each().try_for_each_concurrent(CONCURRENT_REQUESTS, apply).await?;
        println!("applied after {:.1?}", started.elapsed());
        // One at a time, so that the polling leaves the API server to the controller.
        for name in &names {
            cx.target.wait_ready(&trigger(name)).await?;
        }
        let took = started.elapsed();
        println!("{} Triggers were applied and Ready after {took:.1?}", names.len());
        ensure!(!full_size() || took < Duration::from_secs(60), "they took {took:?}");

        let started = Instant::now();
        cx.apply(&trigger("in-passing")).await?;
        leader.kill().await?;
        cx.ready(&trigger("after-the-kill")).await?;
        cx.target.wait_ready(&trigger("in-passing")).await?;
        println!("the standby led after {:.1?}", started.elapsed());

        cluster.stop().await?;
        let late = tenancy.start(&[]).await.context("starting with no API server")?;
        late.inlet()?.send(probe("in-passing")).await?;
        late.terminate().await?;
        load.wait_accepted(40).await?;
        let so_far = load.accepted.borrow().clone();
        subscriber.wait_ids(&so_far).await.context("delivering with no API server")?;
        cluster.resume().await?;
        let started = Instant::now();
        cx.ready(&trigger("after-the-restart")).await?;
        println!("a Trigger was Ready {:.1?} after the API server's return", started.elapsed());
        Ok(())
    };
    load.during("e", scaled(20, 100), faults).await?;

    let accepted = load.accepted.take();
    println!("{} events were accepted", accepted.len());
    subscriber.wait_drained(&accepted).await?;
    let mut names = names.clone();
    names.extend(["after-the-kill".into(), "after-the-restart".into()]);
    inlet.send_all(names.iter().map(|name| probe(name))).await?;
    names.push("in-passing".into());
    others.wait_ids(&names).await?;
    a_malformed_trigger_stops_no_watch(&cx, &cluster, &others).await
}

/// This needs a cluster of its own too: the schema is taken away, so that anything is stored.
async fn a_malformed_trigger_stops_no_watch(
    cx: &Context,
    cluster: &Kubernetes,
    subscriber: &Subscriber,
) -> Result<()> {
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let path = "/spec/versions/0/schema/openAPIV3Schema";
    let patch = json!([{ "op": "replace", "path": path, "value": anything }]).to_string();
    let crd = "crd/triggers.eventing.knative.dev";
    cluster.kubectl(&["patch", crd, "--type=json", "-p", &patch]).await?;
    let malformed = cx.trigger("malformed", &subscriber.url).delivery(json!({ "retry": "often" }));
    eventually("the schema to go", async || cx.target.apply(&malformed).await).await?;
    wait_refused(cx, &malformed, "spec.delivery.retry").await?;
    cx.ready(&cx.trigger("well-formed", &subscriber.url)).await?;
    cx.ready(&malformed.delivery(json!({ "retry": 1 }))).await.map(drop)
}
