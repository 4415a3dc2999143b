/* Preloaded into a debug server so that it gets through starting a hardware trace on any machine.
 *
 * Each perf_event_open still reaches the kernel, for strace to see. Whatever the kernel says, the
 * server gets a memory file with a header page that offers a TSC conversion. While the file
 * that MOCK_PMU_BUSY names exists, it gets EBUSY instead. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int mock_event(void) {
    struct perf_event_mmap_page header = {
        .cap_user_time = 1, .cap_user_time_zero = 1, .time_mult = 1, .data_offset = 4096};
    int fd = memfd_create("mock-event", MFD_CLOEXEC);
    if (write(fd, &header, sizeof header) < 0 || ftruncate(fd, 1 << 20) < 0)
        return -1;
    return fd;
}

long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(arguments, long);
    va_end(arguments);

    long result = real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (number != SYS_perf_event_open)
        return result;
    if (result >= 0)
        close(result);
    const char *busy = getenv("MOCK_PMU_BUSY");
    if (busy && access(busy, F_OK) == 0) {
        errno = EBUSY;
        return -1;
    }
    return mock_event();
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    long argument = va_arg(arguments, long);
    va_end(arguments);
    if (request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE)
        return 0;
    return syscall(SYS_ioctl, fd, request, argument);
}

/* A memory file cannot be watched with epoll, and no record would ever arrive in it. */
int epoll_ctl(int epoll, int operation, int fd, void *event) {
    if (lseek(fd, 0, SEEK_END) == 1 << 20)
        return 0;
    return syscall(SYS_epoll_ctl, epoll, operation, fd, event);
}
