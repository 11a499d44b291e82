// Marks the functions that Python calls through ctypes. No exception may leave one.
#pragma once

#define SONANT_EXPORT extern "C" __attribute__((visibility("default")))
