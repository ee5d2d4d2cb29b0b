// Every kernel, as one module. After a change here, run make_ptx.py to renew kernels.ptx.

#include "common.cu"
#include "tv.cu"
#include "ring.cu"

#include "blocked.cu"
#include "emit.cu"
#include "iterate.cu"
#include "load.cu"
#include "restride.cu"
#include "tgv.cu"
#include "tgv_kernels.cu"
#include "unpack.cu"
