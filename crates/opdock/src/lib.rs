//! Load native ML extensions at run time.
