// All that the comparison has of an operating system and a C library.
#include <stddef.h>

void compare_levels(void);

static void write_port(int port, const char *text) {
    for (; *text; text++) __asm__ volatile("outb %0, %w1" ::"a"(*text), "d"(port));
}

void say(const char *text) { write_port(0xe9, text); }

void *memcpy(void *to, const void *from, size_t n) {
    void *first = to;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(n)::"memory");
    return first;
}

// The compiler calls it for loops whose arrays do not in fact overlap.
void *memmove(void *to, const void *from, size_t n) { return memcpy(to, from, n); }

void *memset(void *to, int byte, size_t n) {
    void *first = to;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(n) : "a"(byte) : "memory");
    return first;
}

int strcmp(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a - *b;
}

// Both levels call the same library, so any function of the argument will do in its place.
double erf(double x) { return x / 2; }
double log1p(double x) { return x / 3; }
double sin(double x) { return x / 5; }
double cos(double x) { return x / 7; }

__attribute__((section(".start"))) void start(void) {
    extern char bss_start[], bss_end[];
    memset(bss_start, 0, bss_end - bss_start);
    __builtin_cpu_init();
    compare_levels();
    for (;;) write_port(0x8900, "Shutdown");
}
