"""Vector maths for traced code. Without it, LLVM would call the C library lane by lane."""
