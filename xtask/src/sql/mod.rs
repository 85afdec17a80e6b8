//! Either SQL store behind one interface, for the demo, the benchmark and the soak.

mod database;
mod link;
mod requests;
mod site;

pub use database::{Database, Product};
pub use link::{Answer, Ask, Interface, Link};
pub use requests::{DASHBOARD, Requests};
pub use site::{Site, Trial};
