//! Routes by namespace and name, as the ingress asks for them.

use std::sync::Arc;

use imbl::HashMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Named<T>(HashMap<String, HashMap<String, Arc<T>>>);

impl<T> Named<T> {
    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.0.get(namespace)?.get(name)
    }

    pub(crate) fn insert(&mut self, namespace: &str, name: &str, route: &Arc<T>) {
        self.0.entry(namespace.into()).or_default().insert(name.into(), route.clone());
    }

    /// Frees the name, unless a namesake of `route` has already taken it.
    pub(crate) fn remove(&mut self, namespace: &str, name: &str, route: &Arc<T>) {
        let Some(names) = self.0.get_mut(namespace) else { return };
        if names.get(name).is_some_and(|named| Arc::ptr_eq(named, route)) {
            names.remove(name);
        }
        if names.is_empty() {
            self.0.remove(namespace);
        }
    }
}
