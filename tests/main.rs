//! Shortstop from the outside: the real binary, over real sockets.
#![allow(clippy::unwrap_used, clippy::duplicate_mod)]

mod abuse;
mod acme;
mod api;
mod backup;
mod bad_requests;
mod budget;
mod cache;
mod cases;
mod claims;
mod click_delivery;
mod commands;
mod damage;
mod dashboard;
mod databases;
mod domains;
mod door_limits;
mod drill;
mod durability;
mod express;
mod feed;
mod fleet;
mod front_door;
mod growth;
mod hooks;
mod http2;
mod import;
mod import_api;
mod kafka;
mod keys;
mod lane;
mod limits;
mod links;
mod lists;
mod lookups;
mod moves;
mod nodes;
#[path = "on_postgres.rs"]
mod one_postgres;
mod operations;
mod oversize;
mod pages;
mod passwords;
mod protected;
mod public_data;
mod qr;
mod redis;
mod regions;
mod relay;
mod rules;
mod shards;
mod smart_api;
mod smart_commands;
mod splits;
mod startup;
mod statistics;
#[path = "on_postgres.rs"]
mod three_shards;
mod tls;
mod upgrade;
mod upstream;
mod visitors;
mod ways;

// The store's suite takes its servers from the module that includes it. These keep their store in SQLite.
use crate::fleet::{control, control_and_proxy, serve};
