//! The protobuf messages that ask for a remote read.

use prost::Message;

#[derive(Message)]
pub struct ReadRequest {
    #[prost(message, repeated, tag = "1")]
    pub queries: Vec<ReadQuery>,
    #[prost(int32, repeated, tag = "2")]
    pub accepted_response_types: Vec<i32>,
}

#[derive(Message)]
pub struct ReadQuery {
    #[prost(int64, tag = "1")]
    pub first: i64,
    #[prost(int64, tag = "2")]
    pub last: i64,
    #[prost(message, repeated, tag = "3")]
    pub matchers: Vec<ReadMatcher>,
}

#[derive(Clone, Message)]
pub struct ReadMatcher {
    #[prost(int32, tag = "1")]
    pub op: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub value: String,
}
