//! The facade, with real plugins.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

mod base_ops;
mod calls;
mod filesystems;
mod loading;
mod plugins;
mod tables;
mod shutdown;
mod readding;
mod frozen_abi;
