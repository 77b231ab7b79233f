// Stands in for the resolver, by LD_PRELOAD. The file zone/NAME holds a name's address or the word
// SERVFAIL, and a name with no file does not exist. No real resolver is ever asked.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    char path[512], answer[64];
    snprintf(path, sizeof path, "zone/%s", name ? name : "");
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%63s", answer) == 1) name = answer;
        fclose(file);
    }
    if (name && strcmp(name, "SERVFAIL") == 0) return EAI_AGAIN;

    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, &numeric, found);
}
