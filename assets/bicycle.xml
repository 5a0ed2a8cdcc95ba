<?xml version="1.0" encoding="UTF-8"?>
<!-- A made-up bill of materials. -->
<assembly name="bicycle">
  <part name="frame"><kg>1.9</kg></part>
  <assembly name="steering">
    <part name="fork"><kg>0.7</kg></part>
    <part name="stem"><kg>0.15</kg></part>
    <assembly name="handlebar">
      <part name="bar"><kg>0.3</kg></part>
      <part name="grips"><kg>0.1</kg></part>
      <part name="bell"><kg>0.05</kg></part>
    </assembly>
  </assembly>
  <assembly name="front wheel">
    <part name="rim"><kg>0.45</kg></part>
    <part name="spokes"><kg>0.2</kg></part>
    <part name="tyre"><kg>0.4</kg></part>
    <assembly name="front hub">
      <part name="shell"><kg>0.15</kg></part>
      <part name="axle"><kg>0.1</kg></part>
      <part name="bearings"><kg>0.05</kg></part>
    </assembly>
  </assembly>
  <assembly name="rear wheel">
    <part name="rim"><kg>0.45</kg></part>
    <part name="spokes"><kg>0.2</kg></part>
    <part name="tyre"><kg>0.4</kg></part>
    <assembly name="rear hub">
      <part name="shell"><kg>0.15</kg></part>
      <part name="axle"><kg>0.1</kg></part>
      <part name="bearings"><kg>0.05</kg></part>
      <part name="cassette"><kg>0.35</kg></part>
    </assembly>
  </assembly>
  <assembly name="drive">
    <part name="chain"><kg>0.25</kg></part>
    <part name="cranks"><kg>0.75</kg></part>
    <part name="pedals"><kg>0.35</kg></part>
  </assembly>
  <assembly name="seat">
    <part name="post"><kg>0.3</kg></part>
    <part name="saddle"><kg>0.3</kg></part>
  </assembly>
</assembly>
