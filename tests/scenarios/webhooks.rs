//! Admission and conversion webhooks, as kubectl and the API server meet them.

mod admission;
mod certificates;
mod clients;
mod conversion;
mod lockout;
mod release;
mod supplies;
mod tools;
