// One of three handlers overruns a buffer on its stack. Which one? The crash leaves no clue:
// every return address is gone, and so is the pc.
#include <stddef.h>

struct message {
  int kind;
  size_t length;
  const char *payload;
};

static void copy(char *to, const char *from, size_t length) {
  while (length--)
    *to++ = *from++;
}

static int set_title(const struct message *message) {
  char title[256];
  copy(title, message->payload, message->length);
  return title[0];
}

static int set_nickname(const struct message *message) {
  char nickname[16];
  copy(nickname, message->payload, message->length);
  return nickname[0];
}

static int set_status(const struct message *message) {
  char status[512];
  copy(status, message->payload, message->length);
  return status[0];
}

static void dispatch(const struct message *message) {
  static int (*const handlers[])(const struct message *) = {set_title, set_nickname, set_status};
  handlers[message->kind](message);
}

int main(void) {
  static const char zeros[200];
  static const struct message inbox[] = {{0, 200, zeros}, {2, 200, zeros}, {1, 200, zeros}};
  for (size_t i = 0; i < sizeof inbox / sizeof *inbox; i++)
    dispatch(&inbox[i]);
}
