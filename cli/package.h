/* Describes a package, as text or JSON. Both do nothing for any other kind of model. */
#ifndef CLI_PACKAGE_H
#define CLI_PACKAGE_H

#include <cJSON.h>
#include <ingot/package.h>

void print_package(const ingot_model *model);
void json_add_package(cJSON *report, const ingot_model *model);

#endif
