//! Checks the example of a settings ConfigMap.
