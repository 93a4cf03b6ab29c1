//! The real operator on a paused clock, against a model of the API server.

mod cluster;
mod server;
mod timing;
mod widget;
