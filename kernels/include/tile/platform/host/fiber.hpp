// A context switch in a few instructions. libc's makes a system call each time.
#pragma once

// Leaves a function out of the access check. Only an `always_inline` function is inlined into one.
#define TILE_UNCHECKED [[clang::disable_sanitizer_instrumentation]]

namespace tile::host {

struct Context {
    void* resume;
    void* stack;
    void* frame;
};

[[gnu::always_inline]] inline Context start_at(void (*entry)(), char* stack_top) {
#if defined(__x86_64__)
    stack_top -= 8;  // where a call would have put the return address
#endif
    return {reinterpret_cast<void*>(entry), stack_top, nullptr};
}

// Declaring every register clobbered lets the compiler save only those that are live.
[[gnu::always_inline]] inline void switch_context(Context* from, Context* to) {
#if defined(__x86_64__)
    asm volatile("leaq 1f(%%rip), %%rax\n movq %%rax, (%0)\n movq %%rsp, 8(%0)\n movq %%rbp, 16(%0)\n"
                 "movq 16(%1), %%rbp\n movq 8(%1), %%rsp\n jmpq *(%1)\n 1:"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
                   "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                   "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
#elif defined(__aarch64__)
    register Context* x0 asm("x0") = from;
    register Context* x1 asm("x1") = to;
    asm volatile("adr x2, 1f\n mov x3, sp\n stp x2, x3, [x0]\n str x29, [x0, 16]\n"
                 "ldp x2, x3, [x1]\n ldr x29, [x1, 16]\n mov sp, x3\n br x2\n 1:"
                 : "+r"(x0), "+r"(x1)
                 :
                 : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
                   "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
                   "lr", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12",
                   "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",
                   "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#else
#error "the cpu device runs on x86-64 and AArch64"
#endif
}

}  // namespace tile::host
