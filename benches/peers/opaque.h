#pragma once

/* What Rust's `black_box` does, so that both sides pay the same for it. */
template <typename T>
inline T opaque(T value) {
  asm volatile("" : : "r"(&value) : "memory");
  return value;
}
