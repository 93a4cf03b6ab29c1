//! The real operator on a paused clock, against a model of the API server.

mod cluster;
mod histories;
mod server;
mod timing;
mod widget;
