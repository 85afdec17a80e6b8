//! `entropy_over_time` as a loadable library.

transom_plugin_api::export_operator!(transom_plugins::EntropyOverTime);
