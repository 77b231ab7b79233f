//! The pool of connections to tenants' clusters.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;

use futures_util::FutureExt;
use switchyard_model::{Access, Credentials};
use switchyard_storage::StorageError;
use switchyard_storage_kafka::{Connections, KafkaConfig, KafkaStorage};

use crate::fixture::{bootstrap, with_site};

fn as_user(user: &str) -> Access {
    let variable = |name| std::env::var(name).expect("set by scripts/services env");
    let password = std::fs::read(format!("{}/{user}.password", variable("KAFKA_SECRETS")));
    let secret = [("user".into(), user.into()), ("password".into(), password.unwrap())];
    let credentials = Credentials::of_secret(&BTreeMap::from(secret)).unwrap();
    Access::new([variable("KAFKA_BOOTSTRAP_SASL")], credentials)
}

#[tokio::test]
async fn one_connection_serves_each_access_whatever_other_clusters_do() {
    let pool = Connections::new("pool", 1 << 20);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = Access::new([silent.local_addr().unwrap().to_string()], Credentials::default());
    let mut stuck = Box::pin(pool.get(&silent));
    assert!(stuck.as_mut().now_or_never().is_none());

    let (alice, bob) = (as_user("alice"), as_user("bob"));
    let (first, second, other) =
        tokio::try_join!(pool.get(&alice), pool.get(&alice), pool.get(&bob)).unwrap();
    assert!(Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&first, &other));
    assert_eq!(first.partitions("absent").await, Err(StorageError::NoSuchLog("absent".into())));
    for name in ["pool.checkpoints", "__absent"] {
        assert!(first.create_topic(name, 1, 1).await.unwrap_err().to_string().contains("reserved"));
        assert!(first.delete_topic(name).await.unwrap_err().to_string().contains("reserved"));
    }

    pool.close().await;
    assert!(pool.get(&Access::new([bootstrap()], Credentials::default())).await.is_err());
}

#[tokio::test]
async fn no_option_may_contradict_credentials() {
    with_site(async |site| {
        let config = KafkaConfig {
            credentials: as_user("alice").credentials,
            options: vec![("sasl.password".into(), "hush".into())],
            ..site.config()
        };
        let shown = format!("{config:?}");
        let refusal = KafkaStorage::connect(config).await.err().unwrap().to_string();
        assert!(refusal.contains("sasl.password") && !(refusal + &shown).contains("hush"));
    })
    .await;
}
