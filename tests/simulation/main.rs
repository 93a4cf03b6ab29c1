//! The real operator on a paused clock, against a model of the API server.

mod bench;
mod cluster;
mod histories;
mod loops;
mod races;
mod server;
mod timing;
mod widget;
