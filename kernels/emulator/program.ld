/* A flat image, which boot.S enters at its first byte. */
SECTIONS {
    . = 0x100000;
    .text : { *(.start) *(.text*) }
    .rodata : { *(.rodata*) }
    .data : { *(.data*) *(.got*) }
    bss_start = .;
    .bss : { *(.bss*) *(COMMON) }
    bss_end = .;
    /DISCARD/ : { *(.note*) *(.eh_frame*) }
}
