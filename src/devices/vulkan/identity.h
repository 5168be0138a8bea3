/* Says which Vulkan driver and GPU a device has, in the terms of the table of quirks. */
#ifndef IG_DEVICES_VULKAN_IDENTITY_H
#define IG_DEVICES_VULKAN_IDENTITY_H

#include "devices/quirks.h"
#include "devices/vulkan/query.h"

ig_driver_identity vk_identify_driver(const vk_report *r);

#endif
