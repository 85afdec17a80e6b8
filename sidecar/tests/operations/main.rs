//! What an operator relies on, in front of each store: controls, audits, reloads, the admin listener and limits.

mod admin;
mod audit;
mod controls;
mod overload;
mod page;
mod reload;
mod setup;
