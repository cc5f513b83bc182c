//! The safe SDK for writing opdock plugins.
