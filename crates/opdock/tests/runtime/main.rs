//! The facade, with real plugins.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

mod base_ops;
mod calls;
mod cpp;
mod filesystems;
mod frozen_abi;
mod kinds;
mod loading;
mod plugins;
mod readding;
mod report;
mod requests;
mod second_runtime;
mod shutdown;
mod tables;
