//! Element types, device ids, checked tensor views and DLPack exchange.
