//! Black-box tests of what outlasts the process: real Transoms are killed and started beside a real Prometheus.

mod access;
mod damage;
mod replicas;
mod restart;
mod setup;
