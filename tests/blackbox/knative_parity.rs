//! What Knative accepts or delivers, we accept and deliver.
