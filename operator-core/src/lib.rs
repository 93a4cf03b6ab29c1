//! Kubernetes operators from annotated functions.
