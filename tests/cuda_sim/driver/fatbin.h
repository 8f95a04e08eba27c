// nvcc's container of device code, and a driver's choice among its images.
#pragma once

#include "driver/image.h"

namespace sim {

// Throws Error with the code that a driver of that version would give on that card, or a standard
// exception if the container is damaged.
Image choose_image(const void* fatbin, int architecture, int driver_version);

}  // namespace sim
