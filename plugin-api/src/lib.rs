//! The contract between Transom and its plugins.
