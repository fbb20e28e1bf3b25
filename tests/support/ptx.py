"""PTX that means the same to the real driver and to the simulator."""

HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"

# `meet` has its meaning on the simulated GPUs only; on a real one it returns at once.
KERNELS = f"""{HEADER}
.visible .entry busy(.param .u32 us) {{
  .reg .b32 length; .reg .b64 now, end; .reg .pred early;
  ld.param.u32 length, [us];
  mov.u64 now, %globaltimer;
  mad.wide.u32 end, length, 1000, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, end;
  @early bra again;
  ret;
}}
.visible .entry meet(.param .u32 us, .param .u32 group, .param .u32 ranks) {{ ret; }}
.visible .entry empty() {{ ret; }}
"""

# The kernel `allocating` calls malloc.
WITH_MALLOC = f"""{HEADER}
.extern .func (.param .b64 block) malloc(.param .b64 size);
.visible .global .align 8 .u64 kept;
.visible .entry allocating() {{
  .reg .b64 pointer;
  {{
    .param .b64 size; .param .b64 block;
    st.param.b64 [size], 64;
    call.uni (block), malloc, (size);
    ld.param.b64 pointer, [block];
  }}
  st.global.u64 [kept], pointer;
  ret;
}}
"""


def with_global(size):
    """The array `big` of `size` bytes, and the kernel `touch`, which writes to it."""
    return f"""{HEADER}
.visible .global .align 4 .b8 big[{size}];
.visible .entry touch() {{ st.global.u32 [big], 1; ret; }}
"""


def with_frame(size):
    """The kernel `deep`, whose stack frame is `size` bytes."""
    return f"""{HEADER}
.visible .entry deep() {{
  .local .align 4 .b8 frame[{size}];
  .reg .b32 i; .reg .b64 p, q; .reg .pred zero;
  mov.u32 i, %tid.x; mul.wide.u32 q, i, 4; mov.u64 p, frame; add.u64 q, p, q;
  st.local.u32 [q], i; ld.local.u32 i, [p]; setp.eq.u32 zero, i, 0;
  @zero ret;
  nanosleep.u32 i;
  ret;
}}
"""
