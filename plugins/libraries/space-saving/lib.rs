//! `space-saving` as a loadable library.

transom_plugin_api::export_family!(transom_plugins::SpaceSaving);
