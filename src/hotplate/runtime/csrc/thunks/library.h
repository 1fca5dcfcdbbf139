// Thunks that call code which we did not generate.
#pragma once

#include "core/thunk.h"

// A Fortran routine, once for each matrix of a batch; payload: a FortranCall.
ThunkFunction run_fortran;
// Runs its one inner thunk on host copies of a device's buffers; payload: int64s, the number of
// buffers that are only read and then the size of each buffer.
ThunkFunction run_on_host;
