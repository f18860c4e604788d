/* Functions that begin in each way that is hard to move, and a caller that trusts them with every register. */
#include <stdio.h>
#include <string.h>

long value = 7, (*pointer)(long), s_plain(long), before[16 + 4 * 16], after[16 + 4 * 16];
#define SHAPE(name, code) \
    __asm__(".intel_syntax noprefix; .text; .balign 16; .globl " #name "; .type " #name ",@function; " #name ": .cfi_startproc; " code \
            "; .cfi_endproc; .size " #name ", . - " #name "; .att_syntax"); \
    long name(long);
#define PUSH(it) "push " it "; .cfi_adjust_cfa_offset 8; "
#define POP(it) "pop " it "; .cfi_adjust_cfa_offset -8; "

SHAPE(s_plain, "lea rax, [rdi + 1000]; ret")
SHAPE(s_padded, "mov eax, edi; ret")
SHAPE(s_load, "mov rax, [rip + value]; add rax, rdi; ret")
SHAPE(s_immediate, "add qword ptr [rip + value], 3; mov rax, [rip + value]; ret")
SHAPE(s_branch, "test edi, edi; jz 1f; mov eax, 1; ret; 1: mov eax, 2; ret")
SHAPE(s_far_branch, "test edi, edi; jnz s_plain; mov eax, 2; ret")
SHAPE(s_tail, "inc edi; jmp s_plain")
SHAPE(s_call, PUSH("rbx") "call s_plain; " POP("rbx") "inc rax; ret")
SHAPE(s_pointer, PUSH("rbx") "call [rip + pointer]; " POP("rbx") "inc rax; ret")
SHAPE(s_nothing, ".nops 5; ret")

SHAPE(x_loop, "1: dec edi; jns 1b; mov eax, 5; ret")
SHAPE(x_inner, "xor eax, eax; 1: inc eax; dec edi; jns 1b; ret")
SHAPE(x_count, "mov ecx, edi; jrcxz 1f; inc ecx; 1: mov eax, ecx; ret")
SHAPE(x_switch, "mov eax, edi; 1: inc eax; lea rcx, [rip + 3f]; xor edx, edx; cmp eax, 3; setge dl; movsxd rdx, dword ptr [rcx + 4 * rdx]; "
                "add rcx, rdx; jmp rcx; 2: ret; .section .rodata; .balign 4; 3: .long 1b - 3b, 2b - 3b; .text")
SHAPE(x_crowded, "mov eax, edi; ret; .globl neighbour; .type neighbour,@function; neighbour: mov eax, 9; ret")

#define EACH(what) ".set n, 0; .irp r,rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11; " what "; .set n, n + 8; .endr; "
#define EACH_WIDE(what) ".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; " what "; .endr; "
SHAPE(trust, PUSH("rbx") EACH("mov \\r, [rip + before + n]") EACH_WIDE("vmovdqu ymm\\i, [rip + before + 128 + 32 * \\i]") "call s_nothing; "
             EACH("mov [rip + after + n], \\r") EACH_WIDE("vmovdqu [rip + after + 128 + 32 * \\i], ymm\\i") POP("rbx") "ret")

int main(void) {
    long (*shapes[])(long) = {s_plain, s_padded, s_load, s_immediate, s_branch, s_far_branch, s_tail, s_call, s_pointer, x_loop, x_inner, x_count, x_switch, x_crowded};
    int changed = 0;
    pointer = s_plain;
    for (unsigned shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) printf("%ld %ld\n", shapes[shape](0), shapes[shape](2));
    for (int at = 0; at < 80; at++) before[at] = at > 8 && at < 16 ? 0 : 0x0102030405060708 * (at + 1ul);
    /* Enough to take the slow way many times too. */
    for (int turn = 0; turn < 100000; turn++) trust(0), changed += !!memcmp(before, after, sizeof after);
    printf("changed=%d\n", changed);
}
