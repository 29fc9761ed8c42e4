/* target=thumbv8m.main-none-eabihf qemu=mps2-an505 */
MEMORY {
  FLASH : ORIGIN = 0x10000000, LENGTH = 4M
  RAM : ORIGIN = 0x38000000, LENGTH = 2M
}
