//! Who the store takes a caller to be, and under which settings it runs that caller's queries.

use super::Line;
use crate::model::{Nanos, Reason, Result};
use crate::source::Allowance;

/// Older versions resolve names and treat NULL differently.
pub const OLDEST_VERSION: u32 = 25;
const QUOTES_INTEGERS: &str = "output_format_json_quote_64bit_integers";
/// The store changes this one by itself. It has no bearing on `MergeTree` tables.
const SET_BY_SUBQUERIES: &str = "parallel_replicas_for_cluster_engines";

/// Settings that neither change a result nor cut it short, or whose effect Transom reproduces.
const HARMLESS: &str = "add_http_cors_header allow_ddl allow_introspection_functions allow_nondeterministic_mutations \
    alter_sync cancel_http_readonly_queries_on_client_close cast_string_to_dynamic_use_inference compile_expressions \
    database date_time_input_format default_format distributed_aggregation_memory_efficient enable_http_compression \
    implicit_select join_use_nulls lightweight_deletes_sync load_balancing max_block_size max_execution_time \
    max_query_size max_threads mutations_sync os_thread_priority output_format_json_quote_64bit_integers \
    output_format_parallel_formatting prefer_localhost_replica priority readonly receive_timeout \
    send_logs_level send_progress_in_http_headers send_timeout serialize_query_plan session_timezone \
    storage_file_read_method use_uncompressed_cache wait_for_async_insert workload";
const HARMLESS_PREFIXES: &str = "async_insert background_ connect_timeout distributed_ddl_ enable_filesystem_cache \
    group_by_two_level_ http_ input_format_ insert_ log_ max_bytes_before_external_ max_bytes_ratio_before_external_ \
    max_insert_ max_memory_usage max_partitions_per_insert memory_profiler_ min_insert_ \
    output_format_pretty_ query_profiler_ s3_";

pub fn is_harmless_setting(name: &str) -> bool {
    HARMLESS.split(' ').any(|known| known == name)
        || HARMLESS_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub database: String,
    pub zone: String,
    /// The version, the user and the roles.
    identity: Vec<String>,
    settings: Vec<(String, String)>,
}

impl Profile {
    /// With the store's clock. `session` are the parameters of an HTTP session to ask in, which must have no tables.
    pub fn read(line: &Line, session: &[(String, String)], allowance: &Allowance) -> Result<(Self, Nanos)> {
        let temporary =
            if session.is_empty() { "0" } else { "(SELECT count() FROM system.tables WHERE database = '')" };
        let columns = format!(
            "currentDatabase(), timezone(), [version(), currentUser(), toString(arraySort(enabledRoles()))], \
             groupArray(name), groupArray(value), toUnixTimestamp64Nano(now64(6)), {temporary}"
        );
        let from =
            format!("system.settings WHERE changed AND name != '{SET_BY_SUBQUERIES}' OR name = '{QUOTES_INTEGERS}'");
        let rows = line.row(&columns, &from, session, allowance)?;
        let mut settings: Vec<_> = rows.texts(0, 3)?.into_iter().zip(rows.texts(0, 4)?).collect();
        settings.sort();
        let profile =
            Self { database: rows.text(0, 0)?, zone: rows.text(0, 1)?, identity: rows.texts(0, 2)?, settings };
        let major = profile.identity.first().and_then(|version| version.split('.').next()?.parse().ok());
        let is_known =
            major >= Some(OLDEST_VERSION) && profile.settings.iter().all(|(name, _)| is_harmless_setting(name));
        if is_known && rows.number(0, 6)? == 0 {
            Ok((profile, rows.number(0, 5)?))
        } else {
            Err(Reason::OtherSemantics)
        }
    }

    pub fn is_on(&self, setting: &str) -> bool {
        self.settings.iter().any(|(name, value)| name == setting && value != "0")
    }

    pub fn setting(&self, setting: &str) -> Option<&str> {
        self.settings.iter().find(|(name, _)| name == setting).map(|(_, value)| &**value)
    }

    pub fn quotes_integers(&self) -> bool {
        self.is_on(QUOTES_INTEGERS)
    }
}
