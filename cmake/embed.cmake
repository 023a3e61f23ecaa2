# cmake -DINPUT=FILE -DOUTPUT=FILE.c -DNAME=pl_thing -P embed.cmake: defines pl_thing[] and pl_thing_bytes.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
file(WRITE ${OUTPUT}
  "#include <stddef.h>\n#include <stdint.h>\n"
  "const uint8_t ${NAME}[] = {${bytes}};\n"
  "const size_t ${NAME}_bytes = sizeof ${NAME};\n")
