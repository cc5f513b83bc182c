//! Op signatures and plugin manifests: parsing and printing.
