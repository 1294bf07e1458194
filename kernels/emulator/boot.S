# A ROM of 64 KiB. From reset, it enters long mode with AVX-512 on, and calls the program at 1 MiB.
#define ROM(label) (0xf0000 + label - reset)

.code16
reset:
    cli
    lgdtl %cs:table_register - reset
    mov %cr0, %eax; or $1, %eax; mov %eax, %cr0
    ljmpl $8, $ROM(protected_mode)

.code32
protected_mode:
    mov $16, %ax; mov %ax, %ds; mov %ax, %es; mov %ax, %ss
    # Bochs loads the program into one piece of memory, but hands out blocks in order of first use.
    mov $0x100000, %esi
1:  mov (%esi), %eax; add $0x20000, %esi; cmp $0x400000, %esi; jb 1b
    # Page tables that map the first GiB to itself.
    mov $0x1000, %edi; xor %eax, %eax; mov $3072, %ecx; cld; rep stosl
    movl $0x2003, 0x1000; movl $0x3003, 0x2000
    mov $0x3000, %edi; mov $0x83, %eax; mov $512, %ecx
2:  mov %eax, (%edi); add $0x200000, %eax; add $8, %edi; loop 2b
    mov $0x1000, %eax; mov %eax, %cr3
    mov $0x40620, %eax; mov %eax, %cr4                    # PAE, SSE and XSAVE
    mov $0xc0000080, %ecx; rdmsr; or $0x100, %eax; wrmsr  # long mode
    mov $0x80000033, %eax; mov %eax, %cr0                 # paging
    ljmp $24, $ROM(long_mode)

.code64
long_mode:
    xor %ecx, %ecx; xor %edx, %edx; mov $0xe7, %eax; xsetbv  # all the vector registers
    fninit
    mov $0x3000000, %rsp; mov $0x100000, %eax; call *%rax

.align 8
segments: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff, 0x00af9b000000ffff
table_register: .word 31; .long ROM(segments)

.org 0xfff0
.code16
    ljmp $0xf000, $0
.org 0x10000
