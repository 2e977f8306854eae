/* abi.h as the library itself includes it: what it declares is exported, and nothing else is. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include "abi.h"
#pragma GCC visibility pop
