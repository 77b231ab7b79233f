//! The control plane: the standalone resource store and its API, `-f`, the Kubernetes store, and
//! the reconcilers that turn resources into logs, routes and statuses.

mod api;
mod backoff;
mod binding;
mod blocking;
mod config;
mod control;
mod error;
mod filters;
mod key;
mod kubernetes;
mod live;
mod manifests;
mod ordering;
mod preview;
mod reconcile;
mod secret;
mod store;

pub use config::{ControlConfig, ServiceAddress};
pub use control::Control;
pub use error::ControlError;
pub use kubernetes::{KubernetesAccess, KubernetesConfig};
pub use manifests::check_manifests;
pub use preview::preview;
pub use reconcile::PINNED_GROUP;
