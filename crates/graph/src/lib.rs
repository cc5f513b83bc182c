//! A map of compiled backend graphs, and the backend trait.
